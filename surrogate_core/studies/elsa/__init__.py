"""The steps and settings that the toy and jet studies share."""
