export { type PostgresPool, postgresStore } from "./postgres";
export type { SqlStoreOptions } from "./sql";
export { type SqliteDatabase, sqliteStore } from "./sqlite";
