// Calls access() from stacks of every kind, and prints what V8 itself says that each stack is.
// It does one round for each line of its input. Run it with --allow-natives-syntax --expose-gc.
"use strict";
const fs = require("fs");
const vm = require("vm");
const { Worker, isMainThread } = require("worker_threads");

Error.stackTraceLimit = 100;
Error.prepareStackTrace = (error, sites) => sites.filter((site) => !site.isAsync()).map(
  (site) => [site.getFunctionName(), site.getFileName(), site.getLineNumber()]);

function probe(label) {
  if (!label) return 0;
  const stack = new Error().stack; fs.existsSync(`/sonde-${label}`);
  fs.writeSync(1, JSON.stringify([label, stack]) + "\n");
  return 1;
}
%NeverOptimizeFunction(probe);

// Each tier gets functions of its own from this text, at the lines where the text stands.
function chain() {
  return vm.runInThisContext(`(function (probe) {
    function inner(label) {
      return probe(label) + 1;
    }
    function middle(label) {
      const first = inner("");
      return first + inner(label);
    }
    function outer(label) {
      probe("");
      return middle(label) + 1;
    }
    return [outer, middle, inner];
  }) // ${Math.random()}`, { filename: __filename, lineOffset: 21 })(probe);
}

function optimised(optimise, functions = chain()) {
  for (const each of functions) %PrepareFunctionForOptimization(each);
  for (let i = 0; i < 10; i++) functions[0]("");
  optimise(functions[0]);
  functions[0]("");
  return functions[0];
}

class Shop {
  constructor(label) {
    this.größe_𝒳(label);
  }

  größe_𝒳(label) {
    const handlers = {};
    handlers.onOrder = function () {
      return probe(label);
    };
    [1].map(() => JSON.parse("1", function revive() {
      return handlers.onOrder();
    }));
  }
}

function* produce(label) {
  yield probe(label);
}

function discarded(optimise, name) {
  const discard = (label) => label && (%DeoptimizeFunction(outer), probe(label));
  const inner = (label) => discard(label) + 1;
  const outer = (label) => {
    const first = inner(label);
    return first + inner("");
  };
  %NeverOptimizeFunction(discard);
  optimised(optimise, [outer, inner])(name);
}

// With so many variables, V8 lays out the function's scope in another way.
function crowded() {
  const names = Array.from({ length: 200 }, (_, i) => `v${i}`);
  vm.runInThisContext(`(function crowd(probe) {\r\n let ${names}; // €\u2028
    return probe("crowded") + (() => [${names}])().length })`, { filename: "crowd.js" })(probe);
}

async function round() {
  chain()[0]("interpreted");
  const baseline = chain();
  baseline[0]("");
  for (const each of baseline) %CompileBaseline(each);
  baseline[0]("baseline");
  const turbofan = optimised((f) => %OptimizeFunctionOnNextCall(f));
  turbofan("turbofan");
  gc();
  turbofan("collected");
  if (process.execArgv.includes("--maglev")) {
    const maglev = (f) => eval("%OptimizeMaglevOnNextCall(f)");
    optimised(maglev)("maglev");
    discarded(maglev, "discarded_maglev");
  }
  discarded((f) => %OptimizeFunctionOnNextCall(f), "discarded");
  crowded();
  new Shop("builtins");
  produce("generator").next();
  await new Promise((resolve) => new Worker(__filename).on("exit", resolve));
  probe("resumed");
}

if (isMainThread) {
  process.stdin.on("data", () => round().then(() => fs.writeSync(1, "done\n")));
  fs.writeSync(1, "ready\n");
} else {
  optimised((f) => %OptimizeFunctionOnNextCall(f))("worker");
}
