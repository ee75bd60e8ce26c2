"""The dashboard, one file a page. It reads run directories, and changes them only through the job queue."""
