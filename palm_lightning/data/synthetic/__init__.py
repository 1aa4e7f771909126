"""Generated palms and hands, with stable identities."""
