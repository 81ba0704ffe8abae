/** What has been sent, and what each buyer owes. */
import { receiptsCsv } from "../selling/csv.ts";
import type { Fate, Sale } from "../selling/sales.ts";
import type { Selling } from "../selling/selling.ts";
import { amount, counted, moment } from "../words.ts";
import { KIND_NAMES } from "./kinds.ts";
import { Passage, Some } from "./parts.tsx";

const DOWNLOAD_MS = 60_000;

export function Sent({ selling }: { selling: Selling }) {
  const { sales, seller } = selling;
  const all = sales.all();
  return (
    <section id="sent" aria-labelledby="sent-title" tabIndex={-1}>
      <h2 id="sent-title">Sent</h2>
      {!all.length && <p class="card hint">Nothing yet. Whatever this phone sends is listed here.</p>}
      <Some items={all} step={5} what="sales" pinned={({ id }) => sales.fate(id) === "unsent"}>
        {(shown) => (
          <ul class="rows">
            {shown.map((sale) => (
              <SaleRow key={sale.id} sale={sale} fate={sales.fate(sale.id)} />
            ))}
          </ul>
        )}
      </Some>
      {seller.totals.length > 0 && (
        <>
          <h3>What buyers owe you</h3>
          <ul id="owed" class="rows">
            {seller.totals.map(({ buyer, count, earned }) => (
              <li key={buyer}>
                <p>
                  <strong>{buyer}</strong> <span class="hint">{counted(count, "sale")}</span>
                </p>
                <strong class="fate">{amount(earned)}</strong>
              </li>
            ))}
          </ul>
          <SaveReceipts selling={selling} />
        </>
      )}
    </section>
  );
}

function SaleRow({ sale, fate }: { sale: Sale; fate: Fate }) {
  const words = { receipted: `+${amount(sale.price)}`, unsent: "Unsent", unpaid: "Not sold" };
  return (
    <li>
      {sale.thumbnail && <img class="thumbnail" src={sale.thumbnail} alt="What you sent" />}
      <div>
        <Passage class="value" text={sale.summary} />
        {sale.text && <Passage class="hint" text={sale.text} />}
        <p class="hint">
          {KIND_NAMES[sale.kind]} for {sale.buyer}, {moment(sale.time)}
        </p>
      </div>
      <strong class={`fate ${fate}`}>{words[fate]}</strong>
    </li>
  );
}

export function SaveReceipts({ selling: { seller, sales, membership } }: { selling: Selling }) {
  function save() {
    // The byte order mark tells a spreadsheet that this is UTF-8.
    const file = new Blob(["\uFEFF", receiptsCsv(seller, (id) => sales.get(id)?.text ?? "")], { type: "text/csv" });
    const anchor = document.createElement("a");
    anchor.href = URL.createObjectURL(file);
    anchor.download = `receipts-${membership.name}.csv`;
    anchor.click();
    setTimeout(URL.revokeObjectURL, DOWNLOAD_MS, anchor.href);
  }
  return (
    <button type="button" onClick={save}>
      Save receipts as CSV
    </button>
  );
}
