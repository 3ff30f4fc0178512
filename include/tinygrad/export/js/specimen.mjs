// A sample of what an export writes before web_module.mjs, so that the types of that file can be checked.
export const description = {
  file: 'model',
  signature: 1n,
  weights: 'file',
  stateBytes: 64,
  workspaceBytes: 64,
  /** @type {import('./web_module.mjs').Parameter[]} */
  arguments: [{type: 'F32', shape: [32, 4], bounded: [0]}],
  /** @type {import('./web_module.mjs').Parameter[]} */
  results: [{type: 'F32', shape: [], bounded: []}],
  /** @type {import('./web_module.mjs').Stored[]} */
  state: [{type: 'F32', shape: [4], names: ['weight'], offset: 0}],
  unused: ['bias'],
};
