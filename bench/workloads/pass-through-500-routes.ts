import { limitConfig } from "../inputs.ts";
import type { Load } from "../workload.ts";
import passThrough from "./pass-through.ts";

const route = (n: number): string => `[[routes]]\npath = "/assets/{id}/part-${n}"\nlimits = [{ name = "usual" }]\n`;

export default {
  ...passThrough,
  title: "Unmatched request past 500 routes that start like it",
  config: limitConfig("usual") + Array.from({ length: 500 }, (_, n) => route(n)).join(""),
} satisfies Load;
