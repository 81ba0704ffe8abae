/** What several screens are made of. */
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { visible } from "../words.ts";

const CLIPPED_CHARS = 240;

/** A screen's heading. It takes the focus, so that a screen reader starts there. */
export function Title({ children }: { children: string }) {
  const heading = useRef<HTMLHeadingElement>(null);
  useLayoutEffect(() => heading.current?.focus(), [children]);
  return (
    <h1 ref={heading} tabIndex={-1}>
      {children}
    </h1>
  );
}

export function Brand() {
  return <p class="brand">hushmatch</p>;
}

/** A stranger's text. Its direction does not spill into the page's own words. */
export function Quoted({ text }: { text: string }) {
  return <bdi>{visible(text)}</bdi>;
}

/** The same, for text that may be long. */
export function Passage({ text, id, class: style }: { text: string; id?: string; class: string }) {
  const [isWhole, setWhole] = useState(false);
  const plain = visible(text);
  const isLong = plain.length > CLIPPED_CHARS;
  return (
    <p class={style}>
      <bdi id={id}>{isLong && !isWhole ? `${plain.slice(0, CLIPPED_CHARS)}…` : plain}</bdi>
      {isLong && (
        <button type="button" class="link" aria-expanded={isWhole} onClick={() => setWhole(!isWhole)}>
          {isWhole ? "Show less" : "Show all"}
        </button>
      )}
    </p>
  );
}

/** A block that may vanish. If it has the focus then, the focus goes to the block around it, and not to the top. */
export function Block({ class: style, children }: { class: string; children: ComponentChildren }) {
  const block = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = block.current;
    return () => {
      if (!element?.contains(document.activeElement)) return;
      element.parentElement?.closest<HTMLElement>("[tabindex]")?.focus({ preventScroll: true });
    };
  }, []);
  return (
    <div ref={block} class={style} tabIndex={-1}>
      {children}
    </div>
  );
}

/** The first few items, and all that are `pinned`, with a button for more. */
export function Some<T>(props: {
  items: T[];
  step: number;
  what: string;
  pinned?: (item: T) => boolean;
  children: (shown: T[]) => ComponentChildren;
}) {
  const { items, step, what, pinned, children } = props;
  const [limit, setLimit] = useState(step);
  const shown = items.filter((item, index) => index < limit || pinned?.(item));
  return (
    <>
      {children(shown)}
      {shown.length < items.length && (
        <Block class="more">
          <button type="button" class="link" onClick={() => setLimit(2 * limit)}>
            Show more {what} ({items.length - shown.length})
          </button>
        </Block>
      )}
    </>
  );
}
