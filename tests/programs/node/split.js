// Spends 75% of its time under heavy() and 25% under light(), in short turns, for as many
// milliseconds of processor time as its argument says, at each line of its input. It makes so much
// garbage that its closures have moved by the time that a sample is read.
"use strict";

function mix(seed, i) {
  return (Math.imul(seed, 31) + i) | 0;
}

function churn(rounds) {
  let seed = 1;
  for (let round = 0; round < rounds; round++) {
    const numbers = new Array(200).fill(round);
    const objects = numbers.map(function wrap(number, i) {
      return { value: mix(number, i), text: "n" + i };
    });
    seed = mix(seed, objects[round % 200].value);
  }
  return seed;
}

function turn() {
  const heavy = () => churn(300) + 1;
  const light = () => churn(100) + 1;
  return heavy() + light();
}

function main(milliseconds) {
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < 1000 * milliseconds) turn();
}

function onInput() {
  main(Number(process.argv[2]));
  console.log("done");
}

process.stdin.on("data", onInput);
console.log("ready");
