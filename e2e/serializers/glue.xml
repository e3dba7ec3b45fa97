<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>colstream</groupId>
  <artifactId>glue-serializers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>software.amazon.glue</groupId><artifactId>schema-registry-serde</artifactId><version>1.1.27</version></dependency>
  </dependencies>
</project>
