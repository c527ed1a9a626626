// Does a fixed amount of work, twenty calls deep, for each line of its input, and prints how many
// nanoseconds that took.
"use strict";

function descend(depth, seed) {
  if (depth) return descend(depth - 1, seed) + 1;
  for (let i = 0; i < 10000; i++) seed = (Math.imul(seed, 31) + i) | 0;
  return seed;
}

function work() {
  const start = process.hrtime.bigint();
  let seed = 1;
  for (let i = 0; i < 30000; i++) seed = descend(20, seed);
  return process.hrtime.bigint() - start;
}

work();
process.stdin.on("data", () => console.log(`${work()}\ndone`));
console.log("ready");
