// The Evaluate view.

export function connect() {}
