// From a context to a label: the grid, the table check and the draw.
import { randomBytes, uint64 } from "../bytes.ts";
import type { Fields } from "../schema.ts";
import type { Feature } from "./settings.ts";

const sum = (numbers: bigint[]) => numbers.reduce((a, b) => a + b, 0n);

export function cellOf(features: Feature[], context: number[]): number {
  if (context.length !== features.length) throw new RangeError(`the context must have ${features.length} numbers`);
  return features.reduce((cell, { name, low, high, cells }, i) => {
    if (!(context[i] >= low && context[i] <= high)) throw new RangeError(`${name} must be from ${low} to ${high}`);
    return cell * cells + Math.min(cells - 1, Math.floor(((context[i] - low) / (high - low)) * cells));
  }, 0);
}

/** Whether a table keeps to `epsilon`, in thousandths, on a grid of this shape. */
export function tableIsSafe(table: Pick<Fields<"Table">, "shape" | "weights">, shape: number[], epsilon: number) {
  if (String(table.shape) !== String(shape) || table.weights.length !== shape.reduce((a, b) => a * b)) return false;
  const rows = table.weights.map((row) => row.map(BigInt));
  const total = sum(rows[0]);
  if (total === 0n || rows.some((row) => row.length !== rows[0].length || sum(row) !== total)) return false;
  const bound = BigInt(Math.floor(2 ** 32 * Math.exp(epsilon / 1000))) - 1n;
  return rows[0].every((_, label) => {
    const column = table.weights.map((row) => row[label]);
    return BigInt(Math.max(...column)) << 32n <= bound * BigInt(Math.min(...column));
  });
}

export function draw(row: number[]): number {
  const weights = row.map(BigInt);
  const total = sum(weights);
  let point: bigint;
  do point = uint64(randomBytes(8));
  while (point >= 2n ** 64n - (2n ** 64n % total)); // the uneven remainder would favour the first labels
  point %= total;
  return weights.findIndex((_, label) => point < sum(weights.slice(0, label + 1)));
}
