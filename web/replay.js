// Encodes dispatches start..end of a loaded program into a compute pass, and ends the pass.
// This loop is JavaScript because each call from Python costs thirty times as much.
export function replay(pass, pipelines, bindGroups, grids, start, end) {
  for (let i = start; i < end; i++) {
    const x = grids[3 * i];
    const y = grids[3 * i + 1];
    const z = grids[3 * i + 2];
    if (x === 0 || y === 0 || z === 0) continue;
    pass.setPipeline(pipelines[i]);
    pass.setBindGroup(0, bindGroups[i]);
    pass.dispatchWorkgroups(x, y, z);
  }
  pass.end();
}
