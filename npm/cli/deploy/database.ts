import { Failure } from "../../lib/failure.ts";
import type { Database, WorkerSettings } from "../../lib/project.ts";
import { askWrangler } from "../../lib/wrangler.ts";

/** D1's locations, by the names of AWS, Google Cloud and Azure regions. The first match wins. */
const LOCATIONS: [string, RegExp][] = [
  ["oc", /^ap-southeast-[246]$|australia|newzealand/],
  ["apac", /^ap-|asia|japan|korea|india|indonesia|malaysia|taiwan/],
  ["eeur", /^(eu-north|il-|me-|europe-(north|central))|poland|sweden|norway|finland|austria|israel|qatar|uae/],
  ["weur", /^(eu-|uk|af-)|europe|africa|france|germany|switzerland|italy|spain|belgium|denmark/],
  ["wnam", /^(us-(gov-)?west|ca-west|mx-|northamerica-south)|westus|westcentralus|mexico/],
  ["enam", /^(us-|ca-|sa-)|america|us\d?$|canada|brazil|chile/],
];

/** The D1 location nearest to a placement such as "aws:us-east-1". */
export function locationNear({ region, hint }: WorkerSettings["placement"] = {}): string | undefined {
  const name = (region ?? hint ?? "").toLowerCase().replace(/^.*:/, "");
  return LOCATIONS.find(([location, regions]) => name === location || regions.test(name))?.[0];
}

/** Creates the database unless it is there. `project` is the arguments that name the config and environment. */
export async function ensureDatabase(database: Database, worker: WorkerSettings, project: string[]): Promise<void> {
  const { binding, database_name: name, database_id: id, jurisdiction } = database;
  if (id && !jurisdiction) return;
  const listed: { name: string; uuid: string; jurisdiction?: string }[] = JSON.parse(
    await askWrangler(["d1", "list", "--json", ...project]),
  );
  const existing = listed.find((each) => (id ? each.uuid === id : each.name === name));
  if (existing && jurisdiction && existing.jurisdiction !== jurisdiction) {
    throw new Failure(
      `the D1 database "${existing.name}" is not in the jurisdiction "${jurisdiction}", and a database cannot move.\n` +
        `Give the binding ${binding} a new database_name and no database_id, or remove its jurisdiction.`,
    );
  }
  if (existing || id) return;
  if (!name) throw new Failure(`the D1 binding ${binding} needs a database_name`);

  // D1 ignores a location when it is given a jurisdiction.
  const location = locationNear(worker.placement);
  const where = jurisdiction ? ["--jurisdiction", jurisdiction] : location ? ["--location", location] : [];
  if (where.length === 0 && worker.placement?.region) {
    console.warn(`warning: no D1 location is known to be near ${worker.placement.region}, so it will be near you`);
  }
  console.log(`Creating the D1 database "${name}"${where[1] ? ` in ${where[1]}` : ""}`);
  await askWrangler(["d1", "create", name, ...where, "--no-update-config", ...project]);
}
