// MQTT.js joins all that it has queued into one WebSocket message, and a portal takes none above 1 MiB.
const PIECE_BYTES = 65_536;

interface Socket {
  send(data: Uint8Array): void;
}

/** This is for a browser. MQTT.js makes Node's sockets by another way, which joins nothing. */
export function slicingSocket(url: string, protocols: string[]): Socket {
  const { WebSocket } = globalThis as unknown as { WebSocket: new (url: string, protocols: string[]) => Socket };
  const socket = new WebSocket(url, protocols);
  const send = socket.send.bind(socket);
  socket.send = (data) => {
    for (let start = 0; start < data.length; start += PIECE_BYTES) send(data.subarray(start, start + PIECE_BYTES));
  };
  return socket;
}
