/** Answering a question, in free text or with one of its choices. */
import { useState } from "preact/hooks";
import { Block, Quoted } from "./parts.tsx";

const MAX_ANSWER_CHARS = 2000;

export function Question(props: { choices: string[]; textId: string; onAnswer(text: string): void }) {
  const { choices, textId, onAnswer } = props;
  const [isMissing, setMissing] = useState(false);

  function submit(event: Event) {
    event.preventDefault();
    const given = String(new FormData(event.target as HTMLFormElement).get("answer") ?? "").trim();
    setMissing(!given);
    // A choice goes by its place, since a form would change its line breaks.
    if (given) onAnswer(choices.length ? (choices[Number(given)] as string) : given);
  }

  return (
    <Block class="doing">
      <form class="stack" onSubmit={submit}>
        {choices.length ? (
          <fieldset aria-labelledby={textId}>
            {choices.map((choice, index) => (
              <label key={choice} class="choice">
                <input type="radio" name="answer" value={index} />
                <Quoted text={choice} />
              </label>
            ))}
          </fieldset>
        ) : (
          <label class="field">
            Your answer
            <textarea name="answer" rows={2} dir="auto" maxLength={MAX_ANSWER_CHARS} aria-describedby={textId} />
          </label>
        )}
        <p class="problem" role="alert">
          {isMissing && "Give an answer first."}
        </p>
        <button type="submit" class="primary">
          Sell this answer
        </button>
      </form>
    </Block>
  );
}
