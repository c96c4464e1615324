# What every pod of rayjob.yaml and rayservice.yaml is told. Keys go in the Secret named raycap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: raycap
data:
  RAYCAP_STORAGE: s3://my-bucket/raycap
  MLFLOW_TRACKING_URI: http://mlflow.mlflow.svc:5000
  AWS_REGION: us-east-1
