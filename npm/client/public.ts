// The types of weir/client.
export * from "./index.js";
export type * from "./types.ts";
