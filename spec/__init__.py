"""What the compiler, the engine and the runtime agree on."""
