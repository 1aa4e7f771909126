"""Results for people to read: the page, its plots and its findings."""
