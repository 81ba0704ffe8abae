// Finds that a coordinator has gone. An idle member hears nothing from it either way, so it has to ask.
import { now } from "./clock.ts";
import type { Member } from "./member.ts";

const [QUIET_MS, ASK_EVERY_MS, MOST_UNANSWERED] = [20_000, 2000, 4];

export class Presence {
  #member: Member;
  #unanswered = 0; // Questions are counted, and not time, since a frozen page hears no answer.
  #askedAt = -Infinity;

  constructor(member: Member) {
    this.#member = member;
  }

  tick(): void {
    const member = this.#member;
    const { coordinator, link } = member;
    const isQuiet = member.session !== null && link.up && !member.isMoving && now() - member.heardAt >= QUIET_MS;
    if (!coordinator || !isQuiet) this.#unanswered = 0;
    else if (now() - this.#askedAt >= ASK_EVERY_MS + link.tripMs) {
      this.#askedAt = now();
      if (this.#unanswered) link.watch();
      if (this.#unanswered++ < MOST_UNANSWERED) member.path(coordinator).nudge();
      else member.rejoin();
    }
  }
}
