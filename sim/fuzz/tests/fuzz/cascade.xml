<?xml version="1.0"?>
<!-- A stump, a tree and a tilted feature. -->
<opencv_storage><cascade>
<stageType>BOOST</stageType><featureType>HAAR</featureType>
<width>12</width><height>12</height>
<featureParams><maxCatCount>0</maxCatCount></featureParams>
<stages>
<_><stageThreshold>-0.5</stageThreshold><weakClassifiers>
  <_><internalNodes>0 -1 0 0.01</internalNodes><leafValues>-1. 1.</leafValues></_>
  <_><internalNodes>0 -1 1 -0.02</internalNodes><leafValues>0.25 -0.75</leafValues></_>
</weakClassifiers></_>
<_><stageThreshold>0.1</stageThreshold><weakClassifiers>
  <_><internalNodes>1 0 2 0.003 -1 -2 0 0.05</internalNodes><leafValues>0.5 -0.5 0.7</leafValues></_>
</weakClassifiers></_>
</stages>
<features>
<_><rects><_>0 0 12 8 -1.</_><_>0 4 12 4 2.</_></rects></_>
<_><rects><_>2 2 8 8 -1.</_><_>2 2 4 4 2.</_><_>6 6 4 4 2.</_></rects></_>
<_><rects><_>5 1 4 4 -1.</_><_>5 1 2 4 2.</_></rects><tilted>1</tilted></_>
</features>
</cascade></opencv_storage>
