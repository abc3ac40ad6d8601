import { sqliteTests } from "../support/sqlite";

sqliteTests('require("better-sqlite3")');
