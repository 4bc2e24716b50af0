"""Records what each attempt read and wrote, and gathers the facts for checking that later."""
