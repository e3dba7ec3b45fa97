<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>colstream</groupId>
  <artifactId>pulsar-spark</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <!-- A release of pulsar-spark that Maven Central has, with a Spark of its Scala version that runs on Java 17. -->
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql_2.12</artifactId><version>3.4.4</version></dependency>
    <dependency>
      <groupId>io.streamnative.connectors</groupId><artifactId>pulsar-spark-connector_2.12</artifactId><version>3.1.1.4</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
