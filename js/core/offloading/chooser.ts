// Picks among a pass's servers, by its scores and by what suppliers have said of their own prices and times.
import { getOrMake } from "../maps.ts";
import type { Pass } from "../schema.ts";
import type { Place } from "./passes.ts";

const OCTAVES = Math.log(1001);
const UNTRIED_BONUS = 0.1;
const FIRST_BENCH = 8;
const LAST_BENCH = 128;
const RETRY_EVERY = 32;

interface Server {
  reward: number | null;
  bench: number;
  benchedUntil: number;
  usedAt: number;
}

export class Chooser {
  #psi: number;
  #servers = new Map<string, Server>(); // by SUPPLIER/SERVER
  #tasks = 0;

  constructor(psi: number) {
    this.#psi = psi;
  }

  #of({ name }: Place) {
    return getOrMake(this.#servers, name, () => ({ reward: null, bench: 0, benchedUntil: 0, usedAt: 0 }));
  }

  /** `load` gives the device's tasks at a place. Now and then the one that was used longest ago gets a task. */
  choose(places: Place[], load: (place: Place) => number): Place {
    const playing = places.filter((place) => this.#of(place).benchedUntil <= this.#tasks);
    const surprises = places.flatMap((place) => {
      const { reward } = this.#of(place);
      return reward === null ? [] : [reward - place.score];
    });
    const offset = surprises.reduce((sum, surprise) => sum + surprise / surprises.length, 0);
    const slope = Math.max(0.01, (1 - this.#psi) / OCTAVES);
    const value = (place: Place) => {
      const { reward, usedAt } = this.#of(place);
      if (this.#tasks % RETRY_EVERY === RETRY_EVERY - 1) return -usedAt;
      return (reward ?? place.score + offset + UNTRIED_BONUS) - slope * Math.log1p(load(place));
    };
    const chosen = (playing.length ? playing : places).reduce((a, b) => (value(b) > value(a) ? b : a));
    this.#of(chosen).usedAt = ++this.#tasks;
    return chosen;
  }

  /** `timeMs` is what the task would have taken alone. */
  succeeded(place: Place, { max_price, max_latency_ms }: Pass["terms"], price: number, timeMs: number) {
    const reliability = Math.max(0, 1 - Math.log1p((1000 * timeMs) / max_latency_ms) / OCTAVES);
    const reward = this.#psi * Math.max(0, 1 - price / max_price) + (1 - this.#psi) * reliability;
    const server = this.#of(place);
    Object.assign(server, { reward: ((server.reward ?? reward) + reward) / 2, bench: 0, benchedUntil: 0 });
  }

  failed(place: Place) {
    const server = this.#of(place);
    server.bench = Math.min(LAST_BENCH, 4 * server.bench || FIRST_BENCH);
    server.benchedUntil = this.#tasks + server.bench;
  }
}
