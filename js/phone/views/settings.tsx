/** The person's settings. Each takes effect as it is changed. */
import { useState } from "preact/hooks";
import { CAN_STAY_AWAKE } from "../browser/screen.ts";
import type { Selling } from "../selling/selling.ts";
import { amount, distance, readAmount } from "../words.ts";

export const PACES = new Map([
  [10, "once every 10 seconds"],
  [60, "once a minute"],
  [600, "once every 10 minutes"],
  [3600, "once an hour"],
]);
const PRECISIONS = new Map([10_000, 1000, 100, 20].map((metres) => [metres, `a ${distance(metres)} square`]));

export function SettingsForm({ selling }: { selling: Selling }) {
  const { everyS, precisionM, stayAwake } = selling.settings;
  return (
    <section aria-labelledby="settings-title">
      <h2 id="settings-title">Settings</h2>
      <div class="card stack">
        <MinimumPrice selling={selling} />
        <Choice
          id="pace"
          label="Each sensor task reads at most"
          options={PACES}
          value={everyS}
          onChange={(everyS) => selling.change({ everyS })}
        />
        <Choice
          id="precision"
          label="Give my position as"
          options={PRECISIONS}
          value={precisionM}
          onChange={(precisionM) => selling.change({ precisionM })}
        />
        {CAN_STAY_AWAKE && (
          <label class="toggle">
            <span>
              Keep the screen on <span class="hint">A locked phone reads no sensors.</span>
            </span>
            <input
              type="checkbox"
              role="switch"
              checked={stayAwake}
              aria-checked={stayAwake}
              onChange={() => selling.change({ stayAwake: !stayAwake })}
            />
          </label>
        )}
      </div>
    </section>
  );
}

/** It counts only when the person has finished typing, so that nothing sells at the 1 of a 15. */
function MinimumPrice({ selling }: { selling: Selling }) {
  const { minPrice } = selling.settings;
  const [first] = useState(String(minPrice));
  const [isInvalid, setInvalid] = useState(false);

  function change({ currentTarget }: { currentTarget: HTMLInputElement }) {
    const price = readAmount(currentTarget.value);
    setInvalid(price === null);
    if (price !== null) selling.change({ minPrice: price });
  }

  return (
    <div class="field">
      <label for="minimum">Minimum price</label>
      <input
        id="minimum"
        inputMode="decimal"
        enterkeyhint="done"
        autocomplete="off"
        defaultValue={first}
        aria-invalid={isInvalid}
        aria-describedby="minimum-hint minimum-problem"
        onChange={change}
      />
      <p id="minimum-hint" class="hint">
        {minPrice ? `Tasks that pay less than ${amount(minPrice)} are held back.` : "Any price will do."}
      </p>
      <p id="minimum-problem" class="problem" role="alert">
        {isInvalid && "Write a number, such as 2 or 0.5."}
      </p>
    </div>
  );
}

function Choice(props: {
  id: string;
  label: string;
  options: Map<number, string>;
  value: number;
  onChange(value: number): void;
}) {
  const { id, label, options, value, onChange } = props;
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} value={value} onChange={({ currentTarget }) => onChange(Number(currentTarget.value))}>
        {Array.from(options, ([option, words]) => (
          <option key={option} value={option}>
            {words}
          </option>
        ))}
      </select>
    </div>
  );
}
