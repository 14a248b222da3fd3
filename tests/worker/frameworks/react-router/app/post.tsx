import { env } from "cloudflare:workers";
import type { Route } from "./+types/post";

export async function loader({ params }: Route.LoaderArgs) {
  const title = await env.WEIR.remember("queries", params.id, () => `Post ${params.id}`);
  return { text: `${title}, made as ${crypto.randomUUID()}` };
}

export default function Post({ loaderData }: Route.ComponentProps) {
  return <h1>{loaderData.text}</h1>;
}
