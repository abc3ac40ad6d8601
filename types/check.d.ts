/** `problem` completes "Invalid ...". */
export declare function check(holds: boolean, problem: string): void;
export declare function checkOptions(options: unknown, known: string[]): void;
