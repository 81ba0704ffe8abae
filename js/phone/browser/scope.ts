/** Names this portal's database, lock and caches. Several portals may stand under one origin, at different paths. */
export const SCOPE = `hushmatch ${new URL(".", location.href).pathname}`;
