// Computes for some seconds under two functions.
let sum = 0;

function inner() {
  for (let i = 0; i < 100000; i++) sum = (sum + i) % 1000;
}

function outer() {
  for (const end = Date.now() + 6000; Date.now() < end; ) inner();
}

outer();
