import { weir } from "./node_modules/weir/src/runtime/worker.js";
import config from "./weir.toml";

export default weir(config);
