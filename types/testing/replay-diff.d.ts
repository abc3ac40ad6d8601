/** The lines from the first that differs to the last, with a few around them. */
export declare function difference(recorded: string, now: string): string;
