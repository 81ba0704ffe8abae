/** One task, with its switch. */
import { useId } from "preact/hooks";
import { answerDatum, type Datum, photoDatum } from "../selling/datum.ts";
import type { Doable } from "../selling/order.ts";
import type { Selling, State } from "../selling/selling.ts";
import { amount, distance, moment } from "../words.ts";
import { Camera } from "./camera.tsx";
import { KIND_NAMES } from "./kinds.ts";
import { Block, Passage } from "./parts.tsx";
import { Question } from "./question.tsx";
import { PACES } from "./settings.tsx";

type Props = { selling: Selling; order: Doable };

export function TaskCard({ selling, order }: Props) {
  const { subject, buyer, name, price, text, details } = order;
  const [id, state, note] = [useId(), selling.state(order), selling.notes.get(subject)];
  const isOn = state.is !== "off";
  return (
    <Block class={`card task ${isOn ? "on" : ""}`}>
      <label class="task-head">
        <span class={`icon ${name}`} />
        <span class="task-name">
          <strong>{KIND_NAMES[name]}</strong>
          <span class="unseen"> for {buyer}, </span>
          <span class="price">{price ? `Pays ${amount(price)}` : "Unpaid"}</span>
        </span>
        <input
          type="checkbox"
          role="switch"
          checked={isOn}
          aria-checked={isOn}
          aria-describedby={`${id}-text ${id}-sends`}
          onChange={() => (isOn ? selling.switchOff(subject) : selling.switchOn(order))}
        />
      </label>
      {text && <Passage id={`${id}-text`} class="asked" text={text} />}
      {details && <Passage class="hint" text={details} />}
      <p id={`${id}-sends`} class="hint">
        {whatItSends({ selling, order })}
      </p>
      <p class={state.is === "returned" ? "problem" : "progress"}>{progress(state, { selling, order })}</p>
      {isOn && <Doing selling={selling} order={order} textId={`${id}-text`} />}
      <p class={note?.isProblem ? "problem" : "progress"} aria-live="polite">
        {note?.text}
      </p>
    </Block>
  );
}

function whatItSends({ selling: { settings }, order }: Props): string {
  const pace = `At most ${PACES.get(settings.everyS)}, while this page shows.`;
  return {
    sound_level: `Sends how loud it is, never the audio. ${pace}`,
    position: `Sends which ${distance(settings.precisionM)} square you are in. ${pace}`,
    photo: "Sends one photo that you take and approve.",
    question: "Sends your answer, once.",
  }[order.name];
}

function progress(state: State, { selling, order }: Props): string {
  if (state.is === "off") return "";
  if (state.is === "asking") return "Waiting for your browser's permission…";
  if (state.is === "cheap") return "Held back: it pays less than your minimum price.";
  if (state.is === "paused") return "Paused.";
  if (state.is === "sending") return "The buyer picked you. Sending; keep this page open.";
  if (state.is === "returned") return "It did not reach the buyer in time, so it was not sold. You can offer it again.";
  if (state.is === "reading") return "Reading now…";
  if (selling.seller.status !== "joined") return "Waiting for the market to be in reach.";
  if (!selling.isListed(order.subject)) return "The buyer is not asking for this just now.";
  if (state.is === "resting") return `On offer again at ${moment(state.until)}.`;
  return state.is === "offered" ? "On offer. Waiting for the buyer to pick you." : "";
}

/** The part that the person does. */
function Doing({ selling, order, textId }: Props & { textId: string }) {
  const { subject, name, choices } = order;
  const [answer, state] = [selling.answer(subject), selling.state(order)];
  if (state.is === "sending") return null;
  if (answer) {
    const onOffer = state.is === "returned" ? () => selling.offer(order, answer) : null;
    return <Ready answer={answer} onOffer={onOffer} onTakeBack={() => selling.takeBack(subject)} />;
  }
  if (name === "question") {
    return <Question choices={choices} textId={textId} onAnswer={(text) => selling.offer(order, answerDatum(text))} />;
  }
  if (name !== "photo") return null;
  return (
    <Camera
      onApprove={(photo) => selling.offer(order, photoDatum(photo))}
      onFailure={(error) => selling.fail(subject, error)}
    />
  );
}

function Ready({ answer, onOffer, onTakeBack }: { answer: Datum; onOffer: (() => void) | null; onTakeBack(): void }) {
  return (
    <Block class="ready">
      {answer.thumbnail && <img class="thumbnail" src={answer.thumbnail} alt="What you are offering" />}
      <Passage class="value" text={answer.summary} />
      {onOffer && (
        <button type="button" class="primary" onClick={onOffer}>
          Offer again
        </button>
      )}
      <button type="button" onClick={onTakeBack}>
        Take back
      </button>
    </Block>
  );
}
