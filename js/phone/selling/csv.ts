/** Receipts as CSV. */
import type { Seller } from "../../core/index.ts";
import { visible } from "../words.ts";

const PRICE_SCALE = 1e6;

/** Receipts that are too old to be kept singly come first, as one row for each buyer, so that the sums are right. */
export function receiptsCsv(
  { receipts, totals }: Pick<Seller, "receipts" | "totals">,
  asked: (id: number) => string,
): string {
  const rows: (string | number)[][] = [["time", "buyer", "task", "asked", "round", "count", "amount"]];
  for (const { buyer, count, earned } of totals) {
    const kept = receipts.filter((receipt) => receipt.buyer === buyer);
    const rest = kept.reduce((left, { price }) => left - millionths(price), millionths(earned));
    if (count > kept.length) rows.push(["earlier", buyer, "", "", "", count - kept.length, rest / PRICE_SCALE]);
  }
  for (const { id, time, buyer, task, round, price } of receipts) {
    rows.push([new Date(time).toISOString(), buyer, task, asked(id), round, 1, price]);
  }
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}

function millionths(amount: number): number {
  return Math.round(amount * PRICE_SCALE);
}

/** A spreadsheet runs a cell that starts like a formula. It may also split a cell at a semicolon, quoted or not. */
function cell(value: string | number): string {
  if (typeof value === "number") return String(value);
  const inert = visible(value).replace(/(^|;)(?=[\s"]*[=+\-@])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}
