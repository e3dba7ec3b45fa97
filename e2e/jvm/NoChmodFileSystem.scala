package colstream.e2e

import org.apache.hadoop.fs.{LocalFileSystem, Path, RawLocalFileSystem}
import org.apache.hadoop.fs.permission.FsPermission
import org.apache.spark.sql.SparkSession

/** Without its native library, Hadoop starts a `chmod` process for each file, which is most of a small micro-batch. */
class NoChmodFileSystem extends LocalFileSystem(new RawLocalFileSystem {
  override def setPermission(path: Path, permission: FsPermission): Unit = ()
})

object NoChmodFileSystem {
  def install(spark: SparkSession): Unit = {
    spark.conf.set("fs.file.impl", classOf[NoChmodFileSystem].getName)
    spark.conf.set("fs.file.impl.disable.cache", true)
    // The default manager bypasses `fs.file.impl`, and starts `readlink` processes for each rename.
    spark.conf.set(
      "spark.sql.streaming.checkpointFileManagerClass",
      "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    )
  }
}
