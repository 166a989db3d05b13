"""The page's state and logic. It runs in the tab's worker, taking commands and sending events."""
