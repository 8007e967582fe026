"""Transcripts in other people's formats. Nothing here touches a bus."""
