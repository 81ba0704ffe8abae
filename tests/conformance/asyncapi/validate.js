// Validates the AsyncAPI document on standard input with the official parser, and prints its errors and warnings.
import { readFileSync } from "node:fs";
import { Parser } from "@asyncapi/parser";

const { document, diagnostics } = await new Parser().parse(readFileSync(0, "utf8"));
const problems = diagnostics.filter(({ severity }) => severity <= 1).map(({ message, path }) => `${path.join(".")}: ${message}`);
console.log(JSON.stringify({ messages: document?.allMessages().length ?? 0, problems }));
