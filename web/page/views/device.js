// The Device view.

import { connectBenchmark } from "./benchmark.js";

export function connect(tab) {
  connectBenchmark(tab);
}
