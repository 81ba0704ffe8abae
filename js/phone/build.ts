/** Builds the page into cli/portal/page. */
import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type BuildOptions, build } from "esbuild";

const HERE = import.meta.dirname;
const BROWSERS = ["chrome111", "firefox115", "safari16.4"];

/** One minified file, headed by the licences of the libraries that are in it. */
async function bundle(entry: string, options: BuildOptions = {}): Promise<string> {
  const { outputFiles, metafile } = await build({
    ...options,
    absWorkingDir: HERE,
    entryPoints: [entry],
    bundle: true,
    minify: true,
    target: BROWSERS,
    legalComments: "inline",
    metafile: true,
    write: false,
  });
  const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
  const libraries = new Set(inputs.flatMap((input) => input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
  const notices = await Promise.all([...libraries].sort().map((library) => notice(join(HERE, library))));
  return [...notices, ...outputFiles.map((file) => file.text)].join("");
}

async function notice(library: string): Promise<string> {
  const { name, version } = JSON.parse(await readFile(join(library, "package.json"), "utf8"));
  const licence = (await readdir(library)).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} has no licence file`);
  return `/*! ${name} ${version}\n\n${(await readFile(join(library, licence), "utf8")).trim()}\n*/\n`;
}

const page = {
  "index.html": await readFile(join(HERE, "index.html"), "utf8"),
  "page.css": await bundle("page.css"),
  "page.js": await bundle("main.tsx", { format: "esm" }),
};
// With the hash in it the worker changes whenever the page does, and that has browsers replace their copy.
const hash = createHash("sha256").update(JSON.stringify(page)).digest("hex").slice(0, 16);
const files = Object.keys(page).map((file) => (file === "index.html" ? "./" : file));
const worker = await bundle("worker/worker.ts", { define: { BUILD: JSON.stringify({ hash, files }) } });

const folder = join(HERE, "../../cli/portal/page");
await mkdir(folder, { recursive: true });
for (const [file, text] of Object.entries({ ...page, "worker.js": worker })) await writeFile(join(folder, file), text);
