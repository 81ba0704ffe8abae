/** Leaving, after a warning of what goes. */
import { useRef } from "preact/hooks";
import type { Selling } from "../selling/selling.ts";
import { counted } from "../words.ts";
import { SaveReceipts } from "./sent.tsx";

export function Leaving({ selling, onLeave }: { selling: Selling; onLeave(): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const { unsent, totals } = selling.seller;
  return (
    <>
      <button type="button" class="danger" onClick={() => dialog.current?.showModal()}>
        Leave and erase everything
      </button>
      <dialog ref={dialog} aria-labelledby="leave-title" aria-describedby="leave-text">
        <div class="stack">
          <h2 id="leave-title">Leave and erase everything?</h2>
          <div id="leave-text" class="stack">
            <p>
              This erases your keys, settings and receipts from this phone, and cannot be undone. The receipts are your
              record of what buyers owe you. To come back you need a valid link and a new name.
            </p>
            {unsent.length > 0 && (
              <p class="problem">
                {counted(unsent.length, "delivery", "deliveries")} still unsent will be lost, and earn nothing.
              </p>
            )}
          </div>
          {totals.length > 0 && <SaveReceipts selling={selling} />}
          <div class="buttons">
            <button type="button" onClick={() => dialog.current?.close()}>
              Stay
            </button>
            <button type="button" class="danger solid" onClick={onLeave}>
              Erase
            </button>
          </div>
        </div>
      </dialog>
    </>
  );
}
