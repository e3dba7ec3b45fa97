<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>colstream</groupId>
  <artifactId>spark-connectors</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <!-- The tests override this with the version of the installed PySpark. -->
  <properties><spark.version>4.3.0</spark.version></properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId><artifactId>spark-sql-kafka-0-10_2.13</artifactId><version>${spark.version}</version>
      <exclusions><exclusion><groupId>org.apache.hadoop</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-avro_2.13</artifactId><version>${spark.version}</version></dependency>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-protobuf_2.13</artifactId><version>${spark.version}</version></dependency>
    <dependency><groupId>org.apache.pulsar</groupId><artifactId>pulsar-client</artifactId><version>4.2.4</version></dependency>
    <dependency><groupId>org.scalatest</groupId><artifactId>scalatest-funsuite_2.13</artifactId><version>3.2.20</version></dependency>
  </dependencies>
</project>
