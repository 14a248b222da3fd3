// Miniflare sends every fetch through a second Worker of its own. A deployment has none, and its cost
// would fall mostly on whoever makes more trips, so both contenders go straight to the network.
import { env } from "cloudflare:workers";

globalThis.fetch = env.LOOPBACK.fetch.bind(env.LOOPBACK);

export default <Handlers>(handlers: Handlers): Handlers => handlers;
