// outer > fib, for as many CPU seconds as the first argument says.
function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

function outer() {
  while (process.cpuUsage().user < process.argv[2] * 1e6) fib(27);
}

outer();
