"""Running a pipeline's steps on each input, and publishing what they write."""
