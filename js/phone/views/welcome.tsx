/** What this is, what the invitation sets, and the one tap that joins. */
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Terms } from "../joining.ts";
import { Brand, Quoted, Title } from "./parts.tsx";

const NAME = /^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$/;
const COLOURS = "amber blue coral golden green grey indigo ivory jade olive red silver".split(" ");
const BIRDS = "crane dove finch heron ibis kite lark owl robin swift tern wren".split(" ");

type Props = { terms: Terms; refusedName?: string; onJoin(name: string): void };

export function Welcome({ terms, ...naming }: Props) {
  return (
    <div class="screen">
      <Brand />
      <Title>Sell what your phone can sense</Title>
      <p class="lead">Buyers here ask for sound levels, rough positions, photos and answers.</p>
      <ul class="points">
        <li>
          <strong>You choose each task.</strong> Nothing is read until you switch one on.
        </li>
        <li>
          <strong>Only its buyer can read what you send.</strong> The site sees who sold to whom.
        </li>
        <li>
          <strong>You get receipts, not payments.</strong> They show what each buyer owes you. You can leave at any
          time.
        </li>
      </ul>
      <section class="card" aria-labelledby="terms">
        <h2 id="terms">Your invitation</h2>
        <dl>
          <dt>Zone</dt>
          <dd>{terms.zone}</dd>
          {Object.entries(terms.settings.where ?? {}).map(([param, values]) => (
            <>
              <dt>
                If a task names a <Quoted text={param} />, it must be
              </dt>
              <dd>
                <Quoted text={values.join(" or ")} />
              </dd>
            </>
          ))}
        </dl>
      </section>
      <Naming {...naming} />
    </div>
  );
}

function Naming({ refusedName, onJoin }: Omit<Props, "terms">) {
  const [suggested] = useState(suggestName);
  const [problem, setProblem] = useState("");
  const [isJoining, setJoining] = useState(false);
  const field = useRef<HTMLInputElement>(null);

  function refuse(text: string) {
    setProblem(text);
    setJoining(false);
    field.current?.focus();
  }

  // Each request for a name comes with its own `onJoin`, even if the same name was refused again.
  useLayoutEffect(() => {
    if (refusedName) refuse(`The name ${refusedName} is taken or not allowed. Choose another.`);
  }, [onJoin]);

  function submit(event: Event) {
    event.preventDefault();
    const name = field.current?.value.trim() ?? "";
    if (!NAME.test(name)) return refuse("Use 1 to 40 of a to z, digits, - and _, starting with a letter or digit.");
    setProblem("");
    setJoining(true);
    onJoin(name);
  }

  return (
    <form class="stack" onSubmit={submit}>
      <div class="field">
        <label for="name">Your name here</label>
        <input
          id="name"
          ref={field}
          defaultValue={suggested}
          readOnly={isJoining}
          autocomplete="off"
          autocapitalize="none"
          spellcheck={false}
          aria-invalid={Boolean(problem)}
          aria-describedby="name-hint name-problem"
        />
        <p id="name-hint" class="hint">
          Buyers and the site will see it. It need not be your real name.
        </p>
        <p id="name-problem" class="problem" role="alert">
          {problem}
        </p>
      </div>
      <button type="submit" class="primary" aria-disabled={isJoining}>
        {isJoining ? "Joining…" : "Join"}
      </button>
    </form>
  );
}

function suggestName(): string {
  const below = (count: number) => Math.floor(count * Math.random());
  return `${COLOURS[below(COLOURS.length)]}-${BIRDS[below(BIRDS.length)]}-${100 + below(900)}`;
}
