/** Taking a photo and approving it. The camera runs only while its picture shows. */
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { release, SensorError } from "../sensors/access.ts";
import { openCamera, type Photo, photoOf } from "../sensors/photo.ts";
import { fileSize } from "../words.ts";
import { Block } from "./parts.tsx";

export function Camera({ onApprove, onFailure }: { onApprove(photo: Photo): void; onFailure(error: Error): void }) {
  const [isLooking, setLooking] = useState(false);
  const [photo, setPhoto] = useState<Photo | null>(null);
  const [video, picker] = [useRef<HTMLVideoElement>(null), useRef<HTMLInputElement>(null)];

  useLayoutEffect(() => {
    if (!isLooking) return;
    const stop = () => setLooking(false);
    const opening = openCamera();
    opening.then(
      (stream) => {
        if (video.current) video.current.srcObject = stream;
      },
      (error) => {
        stop();
        onFailure(error);
      },
    );
    document.addEventListener("visibilitychange", stop);
    return () => {
      document.removeEventListener("visibilitychange", stop);
      opening.then(release, () => {});
    };
  }, [isLooking]);

  async function take(source: HTMLVideoElement | Blob) {
    try {
      setPhoto(await photoOf(source));
      setLooking(false);
    } catch {
      onFailure(new SensorError("That picture could not be read. Take another.", false));
    }
  }

  function look() {
    setPhoto(null);
    setLooking(true);
  }

  function shoot() {
    if (video.current?.videoWidth) void take(video.current);
  }

  function picked({ currentTarget: input }: { currentTarget: HTMLInputElement }) {
    if (input.files?.[0]) void take(input.files[0]);
    input.value = "";
  }

  // The first button stays in its place and never sells, so a double tap cannot approve a photo unseen.
  return (
    <Block class="doing stack">
      {isLooking && <video ref={video} aria-label="What the camera sees" autoplay muted playsInline />}
      {photo && <Preview photo={photo} />}
      <div class="buttons">
        <button type="button" class={photo ? "" : "primary"} onClick={isLooking ? shoot : look}>
          {isLooking ? "Take photo" : photo ? "Retake" : "Open camera"}
        </button>
        {photo ? (
          <button key="sell" type="button" class="primary" onClick={() => onApprove(photo)}>
            Sell this photo
          </button>
        ) : (
          <button type="button" onClick={() => (isLooking ? setLooking(false) : picker.current?.click())}>
            {isLooking ? "Close camera" : "Use camera app"}
          </button>
        )}
      </div>
      <input ref={picker} type="file" accept="image/*" capture="environment" hidden onChange={picked} />
    </Block>
  );
}

function Preview({ photo: { jpeg } }: { photo: Photo }) {
  const url = useMemo(() => URL.createObjectURL(new Blob([jpeg], { type: "image/jpeg" })), [jpeg]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return (
    <figure>
      <img src={url} alt="What you have just taken" />
      <figcaption class="hint">
        {fileSize(jpeg.length)}, with no time or place stored in it. Check who and what it shows.
      </figcaption>
    </figure>
  );
}
