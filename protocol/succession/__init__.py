"""Which of a market's coordinators leads, in which term, and what its standbys are sent."""
