import config from "../../weir.toml";
import { weir } from "./worker.js";

export { WeirEntrypoint } from "./worker.js";

export default weir(config);
