select input, rounds from peel.summary
