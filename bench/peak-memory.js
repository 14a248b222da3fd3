// Loaded into a command with --import. Its last line on standard error is then its peak memory in KB.
process.on("exit", () => console.error(process.resourceUsage().maxRSS));
