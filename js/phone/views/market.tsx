/** A member's page. */
import { useLayoutEffect, useState } from "preact/hooks";
import type { Selling } from "../selling/selling.ts";
import { amount, counted } from "../words.ts";
import { Banner, type Invited } from "./banner.tsx";
import { Leaving } from "./leaving.tsx";
import { Brand, Title } from "./parts.tsx";
import { Sent } from "./sent.tsx";
import { SettingsForm } from "./settings.tsx";
import { Tasks } from "./tasks.tsx";

export function Market({ selling, onLeave, ...invited }: Invited & { selling: Selling; onLeave(): void }) {
  const [, redraw] = useState({});
  useLayoutEffect(() => {
    selling.onChange = () => redraw({});
  }, [selling]);
  const [tone, status] = statusOf(selling);
  return (
    <div class="market">
      <header>
        <div>
          <Brand />
          <Title>{selling.membership.name}</Title>
        </div>
        <p class={`status ${tone}`} role="status">
          {status}
        </p>
      </header>
      <Banner selling={selling} {...invited} />
      <Earnings selling={selling} />
      {!selling.stop && <Tasks selling={selling} />}
      <Sent selling={selling} />
      {!selling.stop && <SettingsForm selling={selling} />}
      <Leaving selling={selling} onLeave={onLeave} />
    </div>
  );
}

function statusOf({ stop, seller, settings }: Selling): [tone: string, words: string] {
  if (stop) return ["bad", "Stopped"];
  if (seller.status === "connecting") return seller.problem ? ["bad", "Offline"] : ["idle", "Connecting"];
  if (settings.paused) return ["idle", "Paused"];
  return seller.status === "joined" ? ["good", "Connected"] : ["idle", "Market closed"];
}

function Earnings({ selling }: { selling: Selling }) {
  const { totals, unsent } = selling.seller;
  const { paused } = selling.settings;
  const sum = (of: "count" | "earned") => totals.reduce((sum, total) => sum + total[of], 0);
  return (
    <section class="earnings" aria-labelledby="earned">
      <div>
        <h2 id="earned">Earned</h2>
        <p class="figure">{amount(sum("earned"))}</p>
        <p class="count">
          {counted(sum("count"), "sale")}
          {unsent.length > 0 && `, ${unsent.length} still unsent`}
        </p>
      </div>
      {!selling.stop && (
        <button type="button" onClick={() => selling.change({ paused: !paused })}>
          {paused ? "Resume" : "Pause"}
        </button>
      )}
      <p class="owed">This is what buyers owe you. hushmatch moves no money.</p>
    </section>
  );
}
