"""Lists of members, as people save them. Nothing here touches the database."""
