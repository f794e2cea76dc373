select input, removed, found from peel.summary join marks.summary using (input)
